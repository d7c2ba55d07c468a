# The Drebin classifiers, under the paper's rule: only add features, and only those of the manifest.
version: 1
input: {vocabulary: vocabulary.txt}
constraints: [drebin]
