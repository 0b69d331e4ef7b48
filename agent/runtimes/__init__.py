"""All that is special to a language or its runtime, behind one interface."""
