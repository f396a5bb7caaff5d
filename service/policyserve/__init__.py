"""Train reinforcement-learning policies and serve their actions and return distributions."""
