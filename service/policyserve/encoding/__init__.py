"""Between users' JSON, environments' values and arrays: observations, actions, masks and episodes."""
