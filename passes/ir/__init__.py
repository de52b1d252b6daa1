"""Building, walking and editing IR. Nothing here knows what an op computes."""
