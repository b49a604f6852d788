"""Operations on decoded images. Training needs only these, and no decoder."""
