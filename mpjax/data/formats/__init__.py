"""The other formats: archives, arrays, CIFAR, IDX, and the data sets that are downloaded by name."""
