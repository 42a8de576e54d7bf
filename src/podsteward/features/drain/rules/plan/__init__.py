"""The controller's next step for a pod."""
