"""The public functions: dtypes, masks, divisors and derivative rules, one file per family."""
