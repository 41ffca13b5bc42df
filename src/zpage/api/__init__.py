"""The public classes. Each method checks its arguments and hands an operation to the driver."""
