"""Running the command, and models in processes of their own."""
