"""The page, its charts and tables, the summary and the model card."""
