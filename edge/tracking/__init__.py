"""The multi-object tracker."""
