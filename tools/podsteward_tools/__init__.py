"""Programs that write the chart's generated files and the reference. No role needs them."""
