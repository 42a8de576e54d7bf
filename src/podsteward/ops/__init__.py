"""The operator's commands: preview, status, explain, check and uninstall."""
