"""What a fit returns: predicting from it, saving it and loading it."""
