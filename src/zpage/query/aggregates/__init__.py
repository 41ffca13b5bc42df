"""Groups, buckets and what is worked out for them. NumPy comes in only with aggregation.py."""
