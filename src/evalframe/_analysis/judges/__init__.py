"""How far judges agree, how right they are, and what labels make of their scores."""
