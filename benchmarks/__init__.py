"""Speed, memory and accuracy, each as a comparison within one run."""
