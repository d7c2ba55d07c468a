"""Seeds and findings in their stored form. `base` has the interface of an input type, and `types` names them all."""
