"""How balancers learn that a pod drains, and how we learn that they have."""
