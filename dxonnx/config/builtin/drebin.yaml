# DeepXplore's rule for Drebin: only add features, and only those of the manifest, so the app's code is untouched.
version: 1
constraints:
  - features:
      rules:
        - {match: "*", type: binary, may: stay}
        - match: ["feature::*", "permission::*", "activity::*", "service_receiver::*", "provider::*", "intent::*"]
          may: increase
