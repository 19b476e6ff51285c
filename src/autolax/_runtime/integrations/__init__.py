"""Libraries that keep state outside their arguments. Nothing here imports them."""
