# The PDF classifiers, which take raw features, under the paper's rules for each feature.
version: 1
input: {label: label}
constraints: [pdf]
