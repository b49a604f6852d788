"""Video files, image sequences and streams in; resampled, stabilized images out."""
