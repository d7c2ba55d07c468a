"""`fuzz`: searches for inputs on which the models disagree."""
