"""What both searches do with standard models: order their constants, choose a family's parts, and add one term."""
