"""Speed and memory of the trainers, beside the published formulation."""
