"""The machinery that ``TabEmbedPipeline`` and the predictors share."""
