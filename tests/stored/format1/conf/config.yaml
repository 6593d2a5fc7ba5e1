mlflow: {enabled: false}
