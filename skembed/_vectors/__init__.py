"""What only a ``TabEmbedPipeline`` needs: one space for the vectors of all its folds."""
