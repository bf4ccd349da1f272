"""The three phases, and the folder that they leave."""
