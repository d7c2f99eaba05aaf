"""``FeatureVocabulary``: column roles, category counts and tokens; and text as n-grams."""
