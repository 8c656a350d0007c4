"""From a task file to labels, splits and cached images."""
