"""What a fitted model does with rows: scores, predictions, left-out errors and top-N lists."""
