"""Works out the scale that each model wants its images in, if the config is silent. Nothing else guesses one."""
