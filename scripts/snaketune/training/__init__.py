"""The one training loop. It reads prepared files and knows no task, reader or tracker."""
