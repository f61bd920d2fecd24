"""Features and captions in other toolkits' formats."""
