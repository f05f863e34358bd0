"""Running a recipe: its options, what is stale, the launchers, and the bodies of the larger steps."""
