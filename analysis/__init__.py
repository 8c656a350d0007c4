"""Tables and figures from logged runs, without training."""
