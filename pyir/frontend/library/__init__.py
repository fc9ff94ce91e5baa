"""What makes a tile program a stage of a formula: operands that are read through views, parameters, and an epilogue."""
