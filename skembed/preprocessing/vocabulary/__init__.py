"""``FeatureVocabulary``: column roles, category counts and tokens."""
