"""What the model readers share: the request, the refusals, and arithmetic on shapes."""
