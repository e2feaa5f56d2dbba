"""Plans and tasks, and the engine that resamples them chunk by chunk."""
