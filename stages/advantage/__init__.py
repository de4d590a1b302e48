"""From a batch's rewards to each sample's advantage."""
