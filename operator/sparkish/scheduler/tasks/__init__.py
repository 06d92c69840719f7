"""Task sets and resource offers: `TaskScheduler`, `TaskSetManager`, pools, speculation and exclusion."""
