"""Small models that show Isotach at work. Each also runs as a script."""
