"""What a study with several outcomes adds to the loop over them: an overview, joint scores, and one decision."""
