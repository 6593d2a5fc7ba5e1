"""Knowledge bases: documents in, passages with exact places out."""
