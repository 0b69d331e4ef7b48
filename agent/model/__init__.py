"""The data that passes between stages. It imports no other part of the agent."""
