"""What is fitted around the head: before it the link, the scaler, the scores of text and the
levels, and after it the linear blend, the importances and the total."""
