"""Events and tables from stored records, and the results directory that holds them."""
