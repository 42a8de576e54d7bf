"""What an operator asks of a cluster: status, explain, check and uninstall."""
