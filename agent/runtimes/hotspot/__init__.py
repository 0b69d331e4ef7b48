"""HotSpot, the JVM of OpenJDK: Java frames from a copy of the stack and the JVM's own tables."""
